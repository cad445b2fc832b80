/* uthash, set up to survive a failed allocation: an item that could not be added has a NULL
 * `hh.tbl`. */
#pragma once

#define HASH_NONFATAL_OOM 1
#include <uthash.h>
