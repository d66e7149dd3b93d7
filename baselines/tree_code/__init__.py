"""A fixed-rate vector quantiser for independent values of known variances, which the tree codecs share."""
