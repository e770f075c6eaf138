package backoff_test

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"time"

	"github.com/corral/corral/backoff"
)

func ExampleDelay() {
	for _, attempt := range []uint64{0, 1, 2, 6, 1000} {
		fmt.Println(backoff.Delay(time.Second, time.Minute, attempt))
	}
	// Output:
	// 1s
	// 2s
	// 4s
	// 1m0s
	// 1m0s
}

func ExamplePolicy_Retry() {
	policy := backoff.Policy{
		Base:        time.Millisecond,
		MaxAttempts: 3,
		Notify: func(attempts int, err error, delay time.Duration) {
			fmt.Printf("attempt %d: %v; waiting %v\n", attempts, err, delay)
		},
	}
	err := policy.Retry(context.Background(), func(context.Context) error {
		return errors.New("device is busy")
	})
	fmt.Println(err)
	// Output:
	// attempt 1: device is busy; waiting 1ms
	// attempt 2: device is busy; waiting 2ms
	// retry: gave up after attempt 3: device is busy
}

func ExamplePermanent() {
	err := backoff.Policy{}.Retry(context.Background(), func(context.Context) error {
		fmt.Println("trying")
		return backoff.Permanent(fs.ErrPermission)
	})
	fmt.Println(errors.Is(err, fs.ErrPermission))
	// Output:
	// trying
	// true
}

func ExampleAfter() {
	policy := backoff.Policy{
		Notify: func(_ int, err error, delay time.Duration) { fmt.Println(err, delay) },
	}
	throttled := true
	err := policy.Retry(context.Background(), func(context.Context) error {
		if throttled {
			throttled = false
			return backoff.After(errors.New("too many requests"), 5*time.Millisecond)
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// too many requests 5ms
	// <nil>
}
