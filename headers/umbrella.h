/* What the generator parses. These headers are bound, and all that they include from infiniband/. */
#include <infiniband/verbs.h>
#include <infiniband/efadv.h>
