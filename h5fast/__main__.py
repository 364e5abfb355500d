import sys

from h5fast._cli import main

sys.exit(main())
