// Base is the program that the others are measured against: it prints, and runs a command.
package main

import (
	"fmt"
	"os/exec"
)

func main() {
	fmt.Println(exec.Command("true").Run())

}
