package cbpf

//ci:guest arm64
