"""Recognises a video by its content, for files whose extension is unknown."""

from pathlib import Path

import av
from av.stream import Disposition

# FFmpeg also opens images, text, and playlists that point to other files or to servers.
_VIDEO_FORMATS = (
    "asf,avi,dhav,dv,flv,gxf,h264,hevc,ivf,m4v,matroska,mjpeg,mov,mpeg,mpegts,mpegvideo,mxf,nsv,"
    "nut,nuv,obu,ogg,rm,vc1,vvc,wtv,yuv4mpegpipe"
)


def is_video_file(path: Path) -> bool:
    try:
        with av.open(f"file:{path}", options={"format_whitelist": _VIDEO_FORMATS}) as container:
            return any(
                not stream.disposition & Disposition.attached_pic
                for stream in container.streams.video
            )
    except av.FFmpegError:
        return False
