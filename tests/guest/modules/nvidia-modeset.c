#define NODE "nvidia-modeset"
#include "client.h"
