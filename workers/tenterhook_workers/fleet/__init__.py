"""What the processes of a fleet share or report: breakers, counters, metrics and summaries."""
