#include "moe/types.h"
