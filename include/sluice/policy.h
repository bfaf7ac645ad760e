#include "router/types.h"
