package verbs

const pthreadMutexWords = 6
