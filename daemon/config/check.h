#pragma once

#include "daemon/config/settings.h"
