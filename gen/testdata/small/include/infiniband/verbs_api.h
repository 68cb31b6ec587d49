/* These small headers are the tests' own. NEXT marks what a later release adds. */
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
