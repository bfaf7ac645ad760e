#include "channel/types.h"
