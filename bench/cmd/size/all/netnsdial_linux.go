//go:build netnsdial

package main

import (
	"fmt"

	"github.com/corral/corral/netnsutil/netnsdial"
)

func init() { fmt.Println([]any{netnsdial.Dial, netnsdial.Listen}...) }
