package rules

// objectTopics describes the objects that a program on EFA sets up.
var objectTopics = []Topic{
	{Title: "Loading", Go: []string{"Load", "LoadedRelease", "Release", "GeneratedRelease", "ErrNoLibrary", "FuncPtr", "BigEndian"}, Pages: Pages{
		"ibv_fork_init.3.md": {
			"ibv_fork_init": "keeps registered pages out of child processes, which older kernels need if the program forks. It works only before the first registration.",
		},
		"ibv_is_fork_initialized.3.md": {
			"ibv_is_fork_initialized": "says whether [ForkInit] is in effect, is not, or is needless on this kernel.",
		},
	}},
	{Title: "Devices and ports", Go: []string{"Devices"}, Pages: Pages{
		"ibv_get_device_list.3.md": {
			"ibv_get_device_list":  "returns a C array of the RDMA devices that ends in nil, and stores its length in numDevices unless that is nil. [Devices] gives the same as a slice.",
			"ibv_free_device_list": "frees the array from [GetDeviceList]. Open the devices that you want first: the others are gone afterwards.",
			"ibv_device":           "is an RDMA device that need not be open. It is valid until its list is freed, or while a [Context] has it open.",
		},
		"ibv_get_device_name.3.md": {
			"ibv_get_device_name": "returns the name under /sys/class/infiniband, such as \"rdmap0s6\". The name does not say whether it is an EFA: ask [EFAQueryDevice].",
		},
		"ibv_get_device_index.3.md": {
			"ibv_get_device_index": "returns the number that the kernel's netlink interface knows the device by. It is not the position in the device list.",
		},
		"ibv_get_device_guid.3.md": {
			"ibv_get_device_guid": "returns the device's node GUID. Peers are addressed by GID, not by this.",
		},
		"ibv_open_device.3": {
			"ibv_open_device":  "opens a device, and returns the context that all its other objects come from.",
			"ibv_close_device": "closes a context. It does not free the objects that are left in it, so destroy those first.",
			"ibv_context":      "is an open device. AsyncFD becomes readable when [GetAsyncEvent] has something to return.",
		},
		"ibv_query_device.3": {
			"ibv_query_device": "fills deviceAttr with the limits that any RDMA device has. [EFAQueryDevice] gives those particular to EFA.",
			"ibv_device_attr":  "holds a device's identity and its upper limits, as [QueryDevice] reports them. Other processes use up the same limits.",
		},
		"ibv_query_device_ex.3": {
			"ibv_query_device_ex":       "is [QueryDevice] with the capabilities that were added later; input may be nil. If the provider has no extended query, only attr.OrigAttr is filled.",
			"ibv_query_device_ex_input": "is the optional argument of [QueryDeviceEx]. Its CompMask must be 0.",
			"ibv_device_attr_ex":        "is what [QueryDeviceEx] reports. What the device or the library does not know stays 0.",
			"ibv_odp_caps":              "says which transports can use memory that is paged in on demand.",
			"ibv_tso_caps":              "holds the limits of TCP segmentation by the device.",
			"ibv_rss_caps":              "holds the limits on spreading received packets over work queues.",
			"ibv_packet_pacing_caps":    "holds the range of rate limits, in kbit/s, and the QP types that can have one.",
			"ibv_tm_caps":               "holds the limits of tag matching by the device.",
			"ibv_cq_moderation_caps":    "holds the largest values that [ModifyCQ] takes.",
			"ibv_pci_atomic_caps":       "has, for each PCI atomic operation, a mask of the operand sizes that work.",
		},
		"efadv_query_device.3.md": {
			"efadv_query_device": "fills attr with an EFA's queue limits and capabilities, and gives EOPNOTSUPP on any other device. Pass unsafe.Sizeof(*attr) as inlen.",
			"efadv_device_attr":  "is what [EFAQueryDevice] reports. DeviceCaps lacks whatever the loaded libefa is too old to know, even if the card has it.",
		},
		"ibv_query_port.3": {
			"ibv_query_port": "fills portAttr with a port's state and limits. Ports count from 1, and an EFA has one.",
			"ibv_port_attr":  "is what [QueryPort] reports. On EFA, MaxMsgSz is the size of the largest send.",
		},
		"ibv_query_port_speed.3.md": {
			"ibv_query_port_speed": "stores a port's bandwidth in portSpeed. The unit is 100 Mbit/s.",
		},
		"ibv_query_gid.3.md": {
			"ibv_query_gid":  "reads one of a port's addresses into gid. An EFA's address is at port 1, index 0.",
			"ibv_gid":        "is the 16-byte address of a port. It prints, and marshals to text and JSON, as an IPv6 address.",
			"ibv_gid.global": "is a GID as two halves.",
		},
		"ibv_query_gid_ex.3.md": {
			"ibv_query_gid_ex": "is [QueryGID] with the address's type and network interface. An unused index gives ENODATA, and flags must be 0.",
			"ibv_gid_entry":    "is an address with its place in the device's tables.",
		},
		"ibv_query_gid_table.3.md": {
			"ibv_query_gid_table": "writes the addresses of all ports to the array that starts at entries, and returns their number. It fails if maxEntries is too few, and flags must be 0.",
		},
		"ibv_query_pkey.3.md": {
			"ibv_query_pkey": "stores one of a port's partition keys in pkey, big-endian. EFA has only index 0.",
		},
		"ibv_get_pkey_index.3.md": {
			"ibv_get_pkey_index": "searches a port's table for a partition key, and returns its index.",
		},
		"ibv_query_rt_values_ex.3": {
			"ibv_query_rt_values_ex": "reads the device's clock, which completion timestamps are taken from. EFA has none.",
			"ibv_values_ex":          "is the argument of [QueryRTValuesEx]. Set CompMask to what you want; it comes back as what you got.",
		},
		"ibv_get_async_event.3": {
			"ibv_get_async_event": "takes the device's next event. It blocks a thread until there is one, unless AsyncFD is non-blocking. Pass each event to [AckAsyncEvent].",
			"ibv_ack_async_event": "releases an event from [GetAsyncEvent]. Until then, destroying the object that it names blocks.",
			"ibv_async_event":     "reports an error or a change of state outside any completion. EventType decides which member of Element is set.",
		},
		"ibv_event_type_str.3.md": {
			"ibv_event_type_str": "returns libibverbs' English for an event type. [EventType.String] gives the constant's name, and needs no library.",
			"ibv_node_type_str":  "returns libibverbs' English for a node type. [NodeType.String] gives the constant's name, and needs no library.",
			"ibv_port_state_str": "returns libibverbs' English for a port state. [PortState.String] gives the constant's name, and needs no library.",
		},
		"ibv_rate_to_mbps.3.md": {
			"ibv_rate_to_mbps": "converts a rate code to Mbit/s. An unknown code gives -1 and no error.",
			"mbps_to_ibv_rate": "converts Mbit/s to a rate code. Anything but an exact match gives [RateMax].",
		},
		"ibv_rate_to_mult.3.md": {
			"ibv_rate_to_mult": "converts a rate code to a multiple of 2.5 Gbit/s. An unknown code gives -1 and no error.",
			"mult_to_ibv_rate": "converts a multiple of 2.5 Gbit/s to a rate code. Anything but an exact match gives [RateMax].",
		},
		NoPage: {
			"verbs_get_ctx":        "returns the table of extended functions around a context, or nil if it has none. An older library's table is shorter at its front, so check Sz before reading a slot.",
			"verbs_context":        "is the table that the extended verbs call through. Programs need not touch it.",
			"ibv_context_ops":      "is the table that the classic posts and polls call through. Programs need not touch it.",
			"verbs_ex_private":     "is libibverbs' own state for a context.",
			"ibv_is_qpt_supported": "tests a QP type against a mask such as [TSOCaps].SupportedQPTs.",
		},
	}},
	{Title: "Protection domains and memory", Go: []string{"RegMRSlice"}, Pages: Pages{
		"ibv_alloc_pd.3": {
			"ibv_alloc_pd":   "makes a protection domain. A request can use only the regions and address handles of its QP's domain.",
			"ibv_dealloc_pd": "frees a protection domain or a parent domain. It fails while anything made in it remains.",
			"ibv_pd":         "is a protection domain: the QPs, regions and address handles that may be used together.",
		},
		"ibv_alloc_td.3": {
			"ibv_alloc_td":     "makes a thread domain, which lets the provider drop its locks. You must then never use its queues from two goroutines at once.",
			"ibv_dealloc_td":   "frees a thread domain, after the parent domains that hold it.",
			"ibv_td":           "is a thread domain. It takes effect through [AllocParentDomain].",
			"ibv_td_init_attr": "is the argument of [AllocTD]. Leave it zero.",
		},
		"ibv_alloc_parent_domain.3": {
			"ibv_alloc_parent_domain":     "joins a protection domain with a thread domain or an allocator, and returns something to use as a PD. Free it with [DeallocPD].",
			"ibv_parent_domain_init_attr": "is the argument of [AllocParentDomain]. PD is required. Alloc and Free are addresses of C functions, and count only if CompMask says so.",
		},
		"ibv_reg_mr.3": {
			"ibv_reg_mr":        "locks length bytes at addr in RAM, and lets the device use them. Receiving needs [AccessLocalWrite], and ENOMEM often means the locked-memory limit. For Go memory, prefer [RegMRSlice].",
			"ibv_reg_mr_iova":   "is [RegMR] for a region whose first byte requests will call iova, in place of addr. The two must have the same offset in a page.",
			"ibv_reg_mr_iova2":  "is the entry point that [RegMRIOVA] uses when access has an optional flag. Call that instead.",
			"ibv_reg_dmabuf_mr": "registers part of a dma-buf, such as GPU memory. Requests call its first byte iova, which must have the same offset in a page as offset.",
			"ibv_reg_mr_ex":     "registers memory in any of the other functions' ways, as the attributes' CompMask chooses. EFA lacks it.",
			"ibv_mr_init_attr":  "is the argument of [RegMREx]. Give Addr or FD, not both, and name each optional field in CompMask. Addr is a plain number, so pin Go memory before you convert its address.",
			"ibv_dereg_mr":      "ends a registration, and unpins the slice if [RegMRSlice] made it. Wait first for the requests that use the region.",
			"ibv_mr":            "is registered memory. LKey goes in your own [SGE]s, and RKey to the peers that read or write it.",
		},
		"efadv_query_mr.3.md": {
			"efadv_query_mr": "tells which interconnects an EFA uses to reach a region. Pass unsafe.Sizeof(*attr) as inlen.",
			"efadv_mr_attr":  "is what [EFAQueryMR] reports. An id means something only if its bit is in ICIDValidity.",
		},
		"ibv_alloc_buf.3.md": {
			"ibv_alloc_buf":            "has the provider allocate memory, returns its address and stores a handle in buf. A confidential VM gets memory that the device can reach this way. The PD must outlive it.",
			"ibv_free_buf":             "frees the memory from [AllocBuf]. Deregister it first.",
			"ibv_reg_buf_mr":           "registers a range of the memory from [AllocBuf]. Any PD but the one that allocated it gives EINVAL.",
			"ibv_export_buf_dmabuf_fd": "returns a new descriptor, which you close, for the memory from [AllocBuf]. ENODATA means that it is no dma-buf.",
			"ibv_buf":                  "is the handle of memory from [AllocBuf].",
		},
	}},
	{Title: "Address handles", Pages: Pages{
		"ibv_create_ah.3": {
			"ibv_create_ah":    "makes the handle by which sends name a remote port. On EFA an unknown GID, or one in another zone, gives EINVAL, and the target of an RDMA read or write needs a handle for the initiator too.",
			"ibv_destroy_ah":   "frees an address handle. Wait first for the requests that use it.",
			"ibv_ah":           "is an address handle: one remote port, with all of its QPs.",
			"ibv_ah_attr":      "describes a remote port. For EFA, set GRH.DGID, with IsGlobal and PortNum both 1.",
			"ibv_global_route": "is the part of an [AHAttr] that addresses by GID. It is read only if IsGlobal is 1.",
		},
		"efadv_query_ah.3.md": {
			"efadv_query_ah": "gives the device's number for an address handle. Pass unsafe.Sizeof(*attr) as inlen.",
			"efadv_ah_attr":  "is what [EFAQueryAH] reports. A receive from that peer has AHN as its SLID.",
		},
		"ibv_create_ah_from_wc.3": {
			"ibv_create_ah_from_wc": "makes a handle for answering a UD message, from its completion and the header in its buffer. SRD has no such header: use [EFAWCReadSGID].",
			"ibv_init_ah_from_wc":   "fills ahAttr as [CreateAHFromWC] would, and creates nothing.",
			"ibv_grh":               "is the 40 bytes that come before the message in a UD receive buffer. They hold a header only if the completion has [WCGRH].",
		},
		NoPage: {
			"ibv_resolve_eth_l2_from_gid": "looks up the MAC address and VLAN behind a RoCE GID. It is for providers, and may block on the network.",
			"ibv_flow_label_to_udp_sport": "returns the UDP source port that RoCE v2 derives from a flow label.",
		},
	}},
	{Title: "Queue pairs", Pages: Pages{
		"efadv_create_qp_ex.3.md": {
			"efadv_create_qp_ex": "makes an SRD queue pair, which is reliable and unordered. Set attrEx.QPType to [QPTypeDriver], and pass unsafe.Sizeof(*efaAttr) as inlen. Bring it to RTS with [ModifyQP].",
			"efadv_qp_init_attr": "holds EFA's part of a new QP's attributes. Its zero value asks for plain SRD. Setting a field that the loaded libefa does not know gives EINVAL.",
		},
		"efadv_create_driver_qp.3.md": {
			"efadv_create_driver_qp": "makes an SRD queue pair that can only use [PostSend], and so has no RDMA. Set attr.QPType to [QPTypeDriver].",
		},
		"ibv_create_qp.3": {
			"ibv_create_qp":    "makes a queue pair in the RESET state, and writes the sizes that it got back to the attributes' Cap. On EFA it makes only UD: see [EFACreateQPEx].",
			"ibv_destroy_qp":   "frees a queue pair. On EFA, first move it to ERR and empty its CQs, because libefa can crash on a completion whose QP is gone. Before rdma-core 48, do not use it or call this again after a failure: libefa has already freed its rings.",
			"ibv_qp":           "is a send queue and a receive queue. Peers address it by QPNum.",
			"ibv_qp_init_attr": "is the argument of [CreateQP]. It needs both CQs, which may be the same one.",
			"ibv_qp_cap":       "holds a QP's depths and its limits for one request. On EFA, keep MaxRecvSGE above 0, since libefa divides by it.",
		},
		"ibv_create_qp_ex.3": {
			"ibv_create_qp_ex":    "is [CreateQP] with more attributes, among them the operations that [WRStart] will post.",
			"ibv_qp_init_attr_ex": "is the argument of [CreateQPEx] and [EFACreateQPEx]. PD and each field after it is ignored unless its bit is in CompMask.",
		},
		"ibv_modify_qp.3": {
			"ibv_modify_qp": "sets the attributes that attrMask names. Each change of state has its own mask, or fails with EINVAL: on EFA, INIT takes the pkey index, the port and the qkey, RTR only the state, and RTS the send PSN.",
			"ibv_qp_attr":   "holds a QP's state and settings, of which a call uses only those in its mask. A QKey with the top bit set needs privilege.",
		},
		"ibv_query_qp.3": {
			"ibv_query_qp": "reads at least the attributes that attrMask names, and those that the QP was created with. Neither pointer may be nil.",
		},
		"ibv_query_qp_data_in_order.3.md": {
			"ibv_query_qp_data_in_order": "says whether the bytes of one message reach this QP's memory in order. With no flags the result is 1 or 0, not a set of capabilities. It promises nothing between messages.",
		},
		"efadv_query_qp_wqs.3.md": {
			"efadv_query_qp_wqs": "gives the addresses of a QP's rings and doorbells, for code that posts without libefa. Do not then post through libefa too. Pass unsafe.Sizeof(*sqAttr) as inlen.",
			"efadv_wq_attr":      "is one ring, as [EFAQueryQPWQs] reports it. Doorbell, and a send ring's Buffer, are device memory: only write to them.",
		},
	}},
}
