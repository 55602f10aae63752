LUCKYD(8) "@VERSION@" "luckyd"

# NAME

luckyd - real-time frame selection for telescopes

# SYNOPSIS

@DAEMON_USAGE@

# DESCRIPTION

@DAEMON_DESCRIPTION@

# OPTIONS

@DAEMON_OPTIONS@

# EXIT STATUS

*0*
	It stopped with every burst stored.

*1*
	It could not start, or could not store a burst.

*2*
	Wrong usage or settings.

# ENVIRONMENT

*CUDA_VISIBLE_DEVICES*
	Chooses the GPU.

*LUCKYD_CUDA_MODULE*
	The CUDA module to load in place of the installed one.

# FILES

_@SETTINGS_DIR@/luckyd.conf_
	The settings of *luckyd.service*.

_@SETTINGS_DIR@/luckyd-N.conf_
	The settings of *luckyd@N.service*, which uses GPU N.

_/var/lib/luckyd_
	Where the installed settings put the frames.

# SEE ALSO

*lucky*(1), *luckyd.conf*(5), and the manual, which starts at _@DOC_DIR@/docs/README.md_.
