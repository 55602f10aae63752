LUCKYD.CONF(5) "@VERSION@" "luckyd"

# NAME

luckyd.conf - the settings of luckyd

# SYNOPSIS

_@SETTINGS_DIR@/luckyd.conf_

# DESCRIPTION

The file is in libconfig syntax, in UTF-8. This is the smallest valid file:

```
output = { root = "/var/lib/luckyd"; };
channels = (
    { name = "halpha"; endpoint = "tcp://127.0.0.1:5550"; }
);
```

A dotted name below is a member of a group, as *output.root* is here.
*luckyd --config* _FILE_ *--check* gives the line of an unknown name or a bad value.

# SETTINGS

Each is shown with its default, if it has one, and with what changes it in a running daemon:
a restart, a reload, or *lucky control*.

@SETTINGS@

# SEE ALSO

*luckyd*(8), *lucky*(1), and the manual, which starts at _@DOC_DIR@/docs/README.md_.
