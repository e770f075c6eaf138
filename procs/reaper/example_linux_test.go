package reaper_test

import (
	"fmt"
	"log"
	"os/exec"

	"github.com/corral/corral/procs/reaper"
)

func Example() {
	r, err := reaper.Start()
	if err != nil {
		log.Fatal(err)
	}
	defer r.Close()

	// Unlike cmd.Run, this cannot lose the status to the reaper.
	fmt.Println(reaper.Run(exec.Command("sh", "-c", "exit 7")))
	// Output: exit status 7
}

func ExampleHold() {
	var out []byte
	err := reaper.Hold(func() (err error) {
		out, err = exec.Command("echo", "hello").Output()
		return err
	})
	fmt.Printf("%q %v\n", out, err)
	// Output: "hello\n" <nil>
}
