kind: plugin.my_analysis
label: reversed
