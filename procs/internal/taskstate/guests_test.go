package taskstate

//ci:guest arm64
