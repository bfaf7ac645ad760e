#include "channel/types.h"
#include "pack/filter_types.h"
