package efa

import "syscall"

// What the tests of package efa_test cannot reach through a device.
var (
	WhyNoDevice = whyNoDevice
	DeviceFiles = &deviceFiles
	Failed      = failed

	DevicesForGPUWith = devicesForGPU
)

// RefuseRegion returns the error that RegMR gives when the kernel answers errno.
func RefuseRegion(pd *PD, addr uintptr, length int, access AccessFlags, errno syscall.Errno) error {
	mr := &MR{pd: pd, addr: uint64(addr), length: length, access: access}
	return failed(opRegMR, mr.explain(opRegMR, errno, int64(length)))
}

// UnlessLost is what Close makes of a destroy verb's error.
func UnlessLost(c *Context, err error) error { return c.unlessLost(err) }

// Disguise makes c pass for a device of another maker.
func Disguise(c *Context) {
	c.isEFA = false
	c.efa = EFADeviceAttr{}
}
