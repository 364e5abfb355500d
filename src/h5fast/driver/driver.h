/* h5fast's file driver for HDF5. It is plain C, and never calls Python. Start reading at commit.h. */

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Files and their changes. These know nothing of the HDF5 library. */
#include "superblock.h"
#include "image.h"
#include "journal.h"
#include "commit.h"
#include "snapshot.h"
#include "writer.h"

/* The callbacks that HDF5 calls. */
#include "hdf5_class.h"
#include "view.h"
#include "adoption.h"
