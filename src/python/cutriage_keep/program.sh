#!/bin/sh
# Under a rerun this is first on PATH, by the name of each program in programs.py. It keeps the files that the
# arguments name, and then becomes the real program.
bin=${0%/*}
name=${0##*/}
case $PATH in
  *"$bin":*) PATH=${PATH%%"$bin":*}${PATH#*"$bin":} ;;
  # A script took this folder for the real program's. Leaving it on PATH would start this file for ever.
  "$bin" | *:"$bin") PATH=${PATH%"$bin"}/usr/bin:/bin ;;
esac
python=${CUTRIAGE_KEEPING_PYTHON:-$(command -v python3)}

"$python" -I -S -c 'import sys; sys.path.insert(0, sys.argv[1]); from cutriage_keep.programs import main; main()' \
  "$bin/.." "$name" "$@" </dev/null >/dev/null 2>&1
case $? in
  0) ;;
  77)
    echo "$name: cutriage stopped this change, since it could not be undone" >&2
    exit 1
    ;;
  *)
    notes=${CUTRIAGE_RANK_FOLDER:+$CUTRIAGE_RANK_FOLDER/python-notes.tsv}
    printf '%s\tfailed\tkeeping files: no Python 3.8 or later could guard %s\n' $$ "$name" >>"${notes:-/dev/null}"
    ;;
esac
exec "$name" "$@"
