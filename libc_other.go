//go:build !arm64

package verbs

const pthreadMutexWords = 5
