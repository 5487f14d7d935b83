"""Files and dataframes in, typed values out."""
