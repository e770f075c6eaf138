package capset

//ci:guest arm64
