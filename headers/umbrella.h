/* What the generator parses. Every declaration of these headers is bound. */
#include <infiniband/verbs.h>
#include <infiniband/efadv.h>
