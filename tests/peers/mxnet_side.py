import mxnet
import numpy as np
from mxnet import recordio

batch = next(
    mxnet.io.ImageRecordIter(
        path_imgrec="data_utils.rec", data_shape=(3, 28, 28), batch_size=4, label_width=2
    )
)
parts = recordio.MXIndexedRecordIO("parts.idx", "parts.rec", "r").read_idx(7)
np.savez(
    "outputs.npz",
    images=batch.data[0].asnumpy(),
    labels=batch.label[0].asnumpy(),
    parts=np.frombuffer(parts, np.uint8),
)

writer = recordio.MXRecordIO("mxnet-parts.rec", "w")
writer.write(parts)
writer.close()
writer = recordio.MXIndexedRecordIO("mxnet.idx", "mxnet.rec", "w")
for key, image in enumerate(np.load("inputs.npz")["images"]):
    header = recordio.IRHeader(0, key, key, 0)
    writer.write_idx(key, recordio.pack_img(header, image[..., ::-1], 3, ".png"))  # OpenCV's BGR
writer.close()
