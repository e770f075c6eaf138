package launch

//ci:guest arm64
