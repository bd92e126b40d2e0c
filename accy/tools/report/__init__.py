"""Where a run's cycles went, and how the compiler came to its code: as a page, and as a trace for Perfetto."""
