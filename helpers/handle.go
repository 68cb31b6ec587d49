package helpers

// noCopy makes go vet flag a copy of the struct that holds it. A copy of a handle still
// works, since it shares the state.
type noCopy struct{}

func (*noCopy) Lock()   {}
func (*noCopy) Unlock() {}

// alreadyDone is what Done returns for a nil or zero handle.
var alreadyDone = func() <-chan struct{} {
	done := make(chan struct{})
	close(done)
	return done
}()
