#define NODE "nvidia-uvm"
#include "client.h"
