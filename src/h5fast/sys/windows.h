/* The calls that system.pxi declares, on Windows.
 *
 * Python, HDF5 and this module all use the Universal C Runtime, so they share one table of descriptors.
 * HDF5 remembers the position of its descriptor, so the calls that may get that one do not move it.
 */

#define WIN32_LEAN_AND_MEAN
#define NOGDI
#ifndef NOMINMAX
#define NOMINMAX
#endif
#include <windows.h>
#include <winioctl.h>
#include <winternl.h>

#include <errno.h>
#include <io.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __MINGW32__ /* its headers leave this out */
_CRTIMP _invalid_parameter_handler __cdecl _set_thread_local_invalid_parameter_handler(_invalid_parameter_handler);
#endif

static void ignore_parameter(const wchar_t* what, const wchar_t* function, const wchar_t* file, unsigned line,
                             uintptr_t reserved) {
    (void)what, (void)function, (void)file, (void)line, (void)reserved;
}

/* The C runtime ends the process over a closed descriptor, unless a handler is set. */
static HANDLE handle_of(int fd) {
    _invalid_parameter_handler before = _set_thread_local_invalid_parameter_handler(ignore_parameter);
    HANDLE file = (HANDLE)_get_osfhandle(fd);
    _set_thread_local_invalid_parameter_handler(before);
    return file;
}

static int last_errno(void) {
    switch (GetLastError()) {
    case ERROR_DISK_FULL:
    case ERROR_HANDLE_DISK_FULL:
    case ERROR_DISK_QUOTA_EXCEEDED:
    case ERROR_NOT_ENOUGH_QUOTA:
        return ENOSPC;
    case ERROR_FILE_TOO_LARGE:
    case ERROR_FILE_SYSTEM_LIMITATION:
        return EFBIG;
    case ERROR_INVALID_FUNCTION:
    case ERROR_NOT_SUPPORTED:
    case ERROR_CALL_NOT_IMPLEMENTED:
        return ENOSYS;
    case ERROR_ACCESS_DENIED:
    case ERROR_LOCK_VIOLATION:
    case ERROR_USER_MAPPED_FILE:
        return EACCES;
    case ERROR_INVALID_HANDLE:
        return EBADF;
    case ERROR_INVALID_PARAMETER:
    case ERROR_NEGATIVE_SEEK:
        return EINVAL;
    default:
        return EIO;
    }
}

static int set_allocation(HANDLE file, int64_t size) {
    FILE_ALLOCATION_INFO request;
    request.AllocationSize.QuadPart = size;
    return SetFileInformationByHandle(file, FileAllocationInfo, &request, sizeof request) ? 0 : last_errno();
}

static int os_allocate(int fd, int64_t start, int64_t stop) {
    HANDLE file = handle_of(fd);
    FILE_STANDARD_INFO now;
    (void)start;
    if (!GetFileInformationByHandleEx(file, FileStandardInfo, &now, sizeof now)) return last_errno();
    /* A compressed or sparse file takes less than its size, and holds no space in advance. */
    if (now.AllocationSize.QuadPart < now.EndOfFile.QuadPart) return ENOSYS;
    /* Never ask for less: an allocation below the file's size truncates it. */
    return stop <= now.AllocationSize.QuadPart ? 0 : set_allocation(file, stop);
}

static int os_resize(int fd, int64_t size) {
    FILE_END_OF_FILE_INFO request;
    request.EndOfFile.QuadPart = size;
    return SetFileInformationByHandle(handle_of(fd), FileEndOfFileInfo, &request, sizeof request) ? 0 : last_errno();
}

static int os_truncate(int fd, int64_t size) {
    int error = os_resize(fd, size);
    if (!error) set_allocation(handle_of(fd), size); /* if this fails, the last close gives the space back */
    return error;
}

static int os_sync(int fd) { return FlushFileBuffers(handle_of(fd)) ? 0 : last_errno(); }

static int os_status(int fd, int64_t* size, int64_t* modified) {
    BY_HANDLE_FILE_INFORMATION status;
    if (!GetFileInformationByHandle(handle_of(fd), &status)) return last_errno();
    *size = (int64_t)status.nFileSizeHigh << 32 | status.nFileSizeLow;
    *modified = (int64_t)((uint64_t)status.ftLastWriteTime.dwHighDateTime << 32 | status.ftLastWriteTime.dwLowDateTime);
    return 0;
}

static char* os_folder_of(const char* path) { return (void)path, NULL; }

static int os_open_scratch(const char* folder, int* fd) {
    FILE* stream;
    DWORD returned;
    int error = tmpfile_s(&stream);
    (void)folder;
    if (error) return error;
    error = (*fd = _dup(_fileno(stream))) < 0 ? errno : 0;
    fclose(stream);
    if (!error) DeviceIoControl(handle_of(*fd), FSCTL_SET_SPARSE, NULL, 0, NULL, 0, &returned, NULL);
    return error;
}

static void os_close(int fd) { _close(fd); }

/* HDF5's own lock covers every byte, and Windows enforces it against our readers too. One byte of that range keeps
   HDF5 out just as well. It is the one that `is_edited` of h5fast/_os/system/windows.py probes: 2^62 + 3. */
static int os_lock_for_writer(int fd, int take) {
    OVERLAPPED place = {0};
    DWORD how = LOCKFILE_EXCLUSIVE_LOCK | LOCKFILE_FAIL_IMMEDIATELY;
    place.Offset = 3, place.OffsetHigh = 1u << 30;
    if (take ? LockFileEx(handle_of(fd), how, 0, 1, 0, &place) : UnlockFileEx(handle_of(fd), 0, 1, 0, &place)) return 0;
    return GetLastError() == ERROR_LOCK_VIOLATION ? EAGAIN : last_errno();
}

static void os_after_fork(void (*in_child)(void)) { (void)in_child; }

static uint64_t os_nanoseconds(void) {
    LARGE_INTEGER now;
    QueryPerformanceCounter(&now);
    return (uint64_t)now.QuadPart;
}

/* Win32 tells the free space only for a path, which a rename or a change of directory would outdate.
   This call takes a handle. The driver kit documents it, with FILE_FS_SIZE_INFORMATION as class 3. */
typedef NTSTATUS(NTAPI* VolumeQuery)(HANDLE, IO_STATUS_BLOCK*, void*, ULONG, int);

static int64_t os_free_bytes(int fd) {
    struct {
        LARGE_INTEGER units, available_units;
        ULONG sectors_per_unit, bytes_per_sector;
    } disk;
    IO_STATUS_BLOCK status;
    FARPROC found = GetProcAddress(GetModuleHandleW(L"ntdll.dll"), "NtQueryVolumeInformationFile");
    VolumeQuery query = (VolumeQuery)(void (*)(void))found;
    if (!query || query(handle_of(fd), &status, &disk, sizeof disk, 3) || !disk.units.QuadPart) return INT64_MAX;
    return disk.available_units.QuadPart * disk.sectors_per_unit * disk.bytes_per_sector;
}

static int64_t os_size_limit(void) { return INT64_MAX; }

/* Larger reads and writes can fail on a network drive. */
static DWORD one_transfer(int64_t size) { return (DWORD)(size < 1 << 24 ? size : 1 << 24); }

static OVERLAPPED place_at(int64_t at) {
    OVERLAPPED place = {0};
    place.Offset = (DWORD)at;
    place.OffsetHigh = (DWORD)(at >> 32);
    return place;
}

static int os_read_at(int fd, char* out, int64_t size, int64_t at, int64_t* done) {
    HANDLE file = handle_of(fd);
    *done = 0;
    if (at < 0) return EINVAL; /* -1 and -2 would mean the file's end and its position */
    while (*done < size) {
        OVERLAPPED place = place_at(at + *done);
        DWORD count = 0;
        if (!ReadFile(file, out + *done, one_transfer(size - *done), &count, &place))
            return GetLastError() == ERROR_HANDLE_EOF ? 0 : last_errno();
        if (!count) break;
        *done += count;
    }
    return 0;
}

static int os_write_at(int fd, const char* data, int64_t size, int64_t at) {
    HANDLE file = handle_of(fd);
    if (at < 0) return EINVAL;
    for (int64_t done = 0; done < size;) {
        OVERLAPPED place = place_at(at + done);
        DWORD count = 0;
        if (!WriteFile(file, data + done, one_transfer(size - done), &count, &place)) return last_errno();
        done += count;
    }
    return 0;
}

static int os_caches_large_pieces(int fd) {
    (void)fd;
    return 0;
}

static void os_yield(void) { SwitchToThread(); }

static unsigned os_hdf5_mutex_depth(const void *mutex) { return ((const CRITICAL_SECTION *)mutex)->RecursionCount; }

/* GetProcAddress looks in one module only, so this follows its imports, `depth` levels down. Each is
   identified by an address that the loader bound, since two libraries in a process may share a name. */
static FARPROC find_export(HMODULE module, const char* name, int depth) {
    const char* base = (const char*)module;
    const IMAGE_NT_HEADERS* headers = (const IMAGE_NT_HEADERS*)(base + ((const IMAGE_DOS_HEADER*)base)->e_lfanew);
    DWORD table = headers->OptionalHeader.DataDirectory[IMAGE_DIRECTORY_ENTRY_IMPORT].VirtualAddress;
    const IMAGE_IMPORT_DESCRIPTOR* entry = (const IMAGE_IMPORT_DESCRIPTOR*)(base + table);
    FARPROC found = GetProcAddress(module, name);
    for (; !found && depth && table && entry->Name; entry++) {
        LPCWSTR bound = *(const LPCWSTR*)(base + entry->FirstThunk);
        HMODULE imported;
        if (bound && GetModuleHandleExW(GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, bound, &imported))
            found = find_export(imported, name, depth - 1);
    }
    return found;
}

static void* os_find_symbol(const char* library, const char* name) {
    int length = MultiByteToWideChar(CP_UTF8, 0, library, -1, NULL, 0);
    wchar_t* path = length ? (wchar_t*)malloc(length * sizeof(wchar_t)) : NULL;
    HMODULE module = NULL;
    if (path && MultiByteToWideChar(CP_UTF8, 0, library, -1, path, length))
        module = LoadLibraryExW(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
    free(path);
    /* Two levels reach from h5py to HDF5 and on to zlib. */
    return module ? (void*)(uintptr_t)find_export(module, name, 2) : NULL;
}
