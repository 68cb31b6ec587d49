package efa

// What the tests of package efa_test cannot reach through a device.
var (
	WhyNoDevice = whyNoDevice
	DeviceFiles = &deviceFiles
)

// Disguise makes c pass for a device of another maker, which the emulator does not have.
func Disguise(c *Context) { c.isEFA, c.efa = false, EFADeviceAttr{} }
