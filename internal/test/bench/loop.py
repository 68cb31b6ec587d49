"""The pyverbs contender: RDMA reads from a QP to itself, half a round for each line of input."""

import random
import sys
from time import perf_counter_ns

import pyverbs.enums as e
import pyverbs.providers.efa.efa_enums as efa_e
from pyverbs.addr import AH, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.providers.efa.efadv import EfaContext, EfaQPInitAttr, SRDQPEx
from pyverbs.qp import QPAttr, QPCap, QPInitAttrEx
from pyverbs.wr import SGE

device = sys.argv[1]
batch, total, size, buffer_size = map(int, sys.argv[2:])

ctx = EfaContext(name=device)
pd = PD(ctx)
cq = CQ(ctx, total)
mr = MR(pd, buffer_size, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_READ)
ah = AH(pd, attr=AHAttr(is_global=1, port_num=1, gr=GlobalRoute(dgid=ctx.query_gid(1, 0))))
srd = EfaQPInitAttr()
srd.driver_qp_type = efa_e.EFADV_QP_DRIVER_TYPE_SRD
qp = SRDQPEx(ctx, QPInitAttrEx(
    qp_type=e.IBV_QPT_DRIVER, scq=cq, rcq=cq, pd=pd, cap=QPCap(max_send_wr=total, max_recv_wr=1),
    comp_mask=e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
    send_ops_flags=e.IBV_QP_EX_WITH_RDMA_READ), srd)
qp.to_rts(QPAttr(port_num=1))
sources = random.Random(1).sample(range(mr.buf, mr.buf + buffer_size // 2, size), total)
targets = random.Random(2).sample(range(mr.buf + buffer_size // 2, mr.buf + buffer_size, size), total)


def post(qpn=qp.qp_num, sge=SGE(mr.buf, size, mr.lkey), rkey=mr.rkey):
    for first in range(0, total, batch):
        qp.wr_start()
        qp.wr_flags = e.IBV_SEND_SIGNALED
        for request in range(first, first + batch):
            qp.wr_id = request
            qp.wr_rdma_read(rkey, sources[request])
            sge.addr = targets[request]
            qp.wr_set_sge(sge)
            qp.wr_set_ud_addr(ah, qpn, 0)
        qp.wr_complete()


def reap():
    good = ids = 0
    for _ in range(0, total, batch):
        for wc in cq.poll(batch)[1]:
            good += wc.status == 0
            ids += wc.wr_id
    assert (good, ids) == (total, total * (total - 1) // 2), "a request failed, or its completion is missing"


for line in sys.stdin:
    half = {"post": post, "reap": reap}[line.strip()]
    start = perf_counter_ns()
    half()
    print(perf_counter_ns() - start, flush=True)

for child in qp, mr, ah:  # pyverbs would close the PD first
    child.close()
