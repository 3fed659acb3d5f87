#include "bindings/conversion.h"
#include "core/context.h"
#include "core/thread_pool.h"

namespace hucc::bindings {
namespace {

class PythonContext : public Context {
 public:
  explicit PythonContext(Seconds stuck_after) : Context(stuck_after, KeepThreadState) {}
  ~PythonContext() {
    const nb::gil_scoped_release released;
    Terminate(Seconds{1});
  }

 private:
  // Keeps one Python thread state for the thread's lifetime. Otherwise Python would create and
  // destroy one, along with its thread-local variables, for every callback.
  static void KeepThreadState(const std::function<void()>& body) {
    const PyGILState_STATE gil = PyGILState_Ensure();
    PyThreadState* const state = PyEval_SaveThread();
    body();
    PyEval_RestoreThread(state);
    PyGILState_Release(gil);
  }
};

nb::object ToPython(const std::exception_ptr& error) {
  if (!error) return nb::none();
  try {
    std::rethrow_exception(error);
  } catch (const nb::python_error& raised) {
    return nb::borrow(raised.value());
  } catch (const std::bad_alloc&) {
    return nb::handle(PyExc_MemoryError)();
  } catch (const std::exception& thrown) {
    return nb::handle(PyExc_RuntimeError)(thrown.what());
  }
}

}  // namespace

void BindThreads(nb::module_& module) {
  nb::class_<ThreadPool>(module, "ThreadPool")
      .def(nb::init<std::size_t>(), "size"_a)
      .def("__len__", &ThreadPool::size);
  nb::class_<Worker>(module, "Worker");

  nb::class_<Context::Failure>(module, "Failure")
      .def_ro("worker", &Context::Failure::worker)
      .def_ro("stage", &Context::Failure::stage)
      .def_prop_ro(
          "error", [](const Context::Failure& self) { return ToPython(self.error); },
          nb::sig("def error(self) -> BaseException | None"));

  nb::class_<PythonContext>(module, "Context")
      .def(nb::init<Seconds>(), "stuck_after_s"_a)
      .def("start", &Context::Start, "name"_a, "worker"_a)
      .def("resume", &Context::Resume)
      .def("pause", &Context::Pause, "timeout_s"_a, ReleaseGil())
      .def("advance", &Context::Advance, "timeout_s"_a, ReleaseGil())
      .def("check", &Context::Check)
      .def("terminate", &Context::Terminate, "timeout_s"_a, ReleaseGil());
}

}  // namespace hucc::bindings
