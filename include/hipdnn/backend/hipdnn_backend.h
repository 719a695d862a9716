#include "../../hipdnn_backend.h"
