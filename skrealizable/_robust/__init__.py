"""The multifilter, the spectral filter and the outlier screen."""
