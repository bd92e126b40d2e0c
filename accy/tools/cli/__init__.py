"""The commands accy-run, accy-opt and accy-sweep."""
