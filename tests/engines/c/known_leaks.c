/* ONNX Runtime's CPU detection loses 32 bytes, once in a process. */
const char *__lsan_default_suppressions(void) { return "leak:cpuinfo_x86_linux_init\n"; }
