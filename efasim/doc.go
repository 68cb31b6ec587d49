// Package efasim runs EFA programs and their tests with no EFA hardware and no
// root. It replaces the kernel driver and the card, under the real libibverbs
// and libefa, so it serves package efa, package verbs and programs in other
// languages alike.
//
// A test binary needs one line:
//
//	func TestMain(m *testing.M) { efasim.Main(m, efasim.Config{}) }
//
// Its tests then find the devices efa_0 and efa_1, and inject faults through
// [Current]. A child process that imports efasim joins its parent's fabric; any
// other program joins through [Fabric.Environ]. Until a fabric is started or
// inherited, importing the package changes nothing.
//
// A fabric is served by a second copy of the program, which this package takes over
// as it is initialized. The init functions of other packages may run there first.
//
// Its stand-in for the driver is checked against Linux's own, but its card has
// not been compared with hardware. Its timing says nothing about EFA's.
// docs/emulator.md lists what is modelled and what is a guess.
package efasim
