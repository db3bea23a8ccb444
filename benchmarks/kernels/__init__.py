"""The CRF and the cross-entropy: their inputs, checks, contenders and suites."""
