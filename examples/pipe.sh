#!/bin/sh
# Records 200 raw frames from a pipe, in parts of 80, and shows the result.
#
# sh examples/pipe.sh run.h5
set -e
head -c $((200 * 128 * 128 * 2)) /dev/urandom |
    h5fast record "$1" --name frames --dtype u2 --shape 128,128 --rows-per-file 80
h5fast info "$1"
