// Helper is a dedicated helper binary, as package procs describes it.
package main

import _ "github.com/corral/corral/procs"

func main() {}
