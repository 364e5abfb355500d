"""The system calls that move a file from the page cache to its device. `system.interface` describes them."""

from h5fast._os.system import system

sync, sync_path, sync_folder = system.sync, system.sync_path, system.sync_folder
start_writing, evict = system.start_writing, system.evict
