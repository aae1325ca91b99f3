"""The back end that calls front ends over gRPC."""
