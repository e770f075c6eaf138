package children

//ci:guest arm64
