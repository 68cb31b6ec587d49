// Package efatest holds the fixtures that this module's tests share: a ready
// queue pair that cleans up after itself, and tests that run in a child process.
package efatest

import (
	"context"
	"io"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/efa-go/verbs"
	"github.com/efa-go/verbs/efasim"
)

// Patience bounds a wait for something that must happen, on however loaded a machine.
const Patience = 30 * time.Second

// Context ends with the test, or after Patience.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Release returns the major release of the loaded rdma-core.
func Release(t testing.TB) int {
	t.Helper()
	release, err := verbs.LoadedRelease()
	require.NoError(t, err)
	return release.Major
}

// Fabric returns the emulated fabric, and on real hardware skips the test.
func Fabric(t testing.TB) *efasim.Fabric {
	t.Helper()
	fabric := efasim.Current()
	if fabric == nil {
		t.Skip("needs the emulator")
	}
	return fabric
}

// Pause stops the fabric from moving data until Resume, or the end of the test.
func Pause(t testing.TB) *efasim.Fabric {
	t.Helper()
	fabric := Fabric(t)
	fabric.Pause()
	t.Cleanup(fabric.Resume)
	return fabric
}

// Profiles returns the named profiles, for an efasim.Config. It panics on an unknown name.
func Profiles(names ...string) []efasim.Profile {
	profiles := make([]efasim.Profile, len(names))
	for i, name := range names {
		var err error
		if profiles[i], err = efasim.ProfileNamed(name); err != nil {
			panic(err)
		}
	}
	return profiles
}

// Own takes a constructor's results, and returns the function that requires its
// success and has the test close the object when it ends:
//
//	pd := efatest.Own(dev.AllocPD())(t)
func Own[T io.Closer](object T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, object.Close()) })
		return object
	}
}

// Must is like Own, for a value that needs no closing.
func Must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		require.NoError(t, err)
		return value
	}
}

// Pattern returns size bytes that look random, and are the same for the same seed.
func Pattern(seed byte, size int) []byte {
	data := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // it never fails
	return data
}
