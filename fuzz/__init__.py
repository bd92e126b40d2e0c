"""Random programs with their own answers, and the differential check of the compiler and the RTL."""
