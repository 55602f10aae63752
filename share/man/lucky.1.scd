LUCKY(1) "@VERSION@" "luckyd"

# NAME

lucky - select the sharpest frames in files, and work with a running luckyd

# SYNOPSIS

*lucky* _COMMAND_ [_OPTION_...]++
*lucky* *--help* | *--version*

# DESCRIPTION

The air blurs each short exposure differently. *lucky* ranks, selects, denoises and reconstructs
frames in files with the code of *luckyd*(8), and feeds, watches and controls that daemon. Results
go to standard output, and messages to standard error.

# COMMANDS

@COMMANDS@

# EXIT STATUS

*0*
	Done.

*1*
	Failed, wholly or for some input.

*2*
	Wrong usage or settings.

# EXAMPLES

```
lucky simulate burst.fits
lucky select burst.fits --keep 0.1 --out selected
lucky reconstruct burst.fits sharp.fits
```

# SEE ALSO

*luckyd*(8), *luckyd.conf*(5), and the manual, which starts at _@DOC_DIR@/docs/README.md_.
