#include "runtime/parallel/placement.h"

#include <google/protobuf/text_format.h>

#include <array>
#include <boost/test/unit_test.hpp>
#include <map>

#include "outrider/config.pb.h"
#include "tests/support/errors.h"
#include "tests/support/temp_dir.h"

namespace outrider::test {
namespace {

using Variables = std::map<std::string, std::string>;

Variables operator+(const Variables& base, Variables changes) {
  changes.insert(base.begin(), base.end());
  return changes;
}

// Each is for process 5 of 8, on machines with 4 each.
Variables Torchrun() {
  return {{"RANK", "5"},
          {"WORLD_SIZE", "8"},
          {"LOCAL_RANK", "1"},
          {"LOCAL_WORLD_SIZE", "4"},
          {"MASTER_ADDR", "first"},
          {"MASTER_PORT", "29500"},
          {"TORCHELASTIC_RUN_ID", "none"}};
}
Variables OpenMpi() {
  return {{"OMPI_COMM_WORLD_RANK", "5"},
          {"OMPI_COMM_WORLD_SIZE", "8"},
          {"OMPI_COMM_WORLD_LOCAL_RANK", "1"},
          {"OMPI_COMM_WORLD_LOCAL_SIZE", "4"},
          {"PMIX_NAMESPACE", "77"},
          {"MASTER_ADDR", "first"}};
}
Variables Mpich() {
  return {{"PMI_RANK", "5"},
          {"PMI_SIZE", "8"},
          {"MPI_LOCALRANKID", "1"},
          {"MPI_LOCALNRANKS", "4"},
          {"MASTER_ADDR", "first"}};
}
Variables Srun() {
  return {{"SLURM_PROCID", "5"},  {"SLURM_STEP_NUM_TASKS", "8"},          {"SLURM_LOCALID", "1"},
          {"SLURM_NODEID", "1"},  {"SLURM_STEP_TASKS_PER_NODE", "4(x2)"}, {"SLURM_JOB_ID", "12"},
          {"SLURM_STEP_ID", "0"}, {"SLURM_STEP_NODELIST", "first,second"}};
}

struct User {
  Placement Place(const Variables& variables, const std::string& fields = "") const {
    Config config;
    BOOST_REQUIRE(google::protobuf::TextFormat::ParseFromString(fields, &config));
    Variables all = Variables{{"HOME", home.Path()}} + variables;
    return FindPlacement(config, [&](const char* name) { return all[name]; });
  }

  TempDir home;
};

// The rank, the ranks, the same on this machine, and the children.
void CheckNumbers(const Placement& placement, const std::array<int, 5>& expected) {
  const std::array actual = {placement.rank, placement.ranks, placement.local_rank,
                             placement.local_ranks, placement.children};
  BOOST_TEST(actual == expected, boost::test_tools::per_element());
}

BOOST_FIXTURE_TEST_SUITE(placement, User)

BOOST_AUTO_TEST_CASE(WithNoLauncherOneProcessStartsTheRest) {
  CheckNumbers(Place({}), {0, 1, 0, 1, 0});
  const std::string four = "model { tensor_parallel_size: 4 }";
  const Placement first = Place({}, four);
  CheckNumbers(first, {0, 4, 0, 4, 3});
  BOOST_TEST(first.address == "127.0.0.1");
  BOOST_TEST(first.port == 0);
  BOOST_TEST(first.key != Place({}, four).key);
  BOOST_TEST(std::filesystem::is_empty(home.Path()));
}

BOOST_AUTO_TEST_CASE(EveryLauncherIsRead) {
  for (const Variables& launcher : {Torchrun(), OpenMpi(), Mpich(), Srun()}) {
    BOOST_TEST_INFO_SCOPE(launcher.rbegin()->first);
    CheckNumbers(Place(launcher), {5, 8, 1, 4, 0});
    CheckNumbers(Place(launcher, "model { tensor_parallel_size: 16 }"), {10, 16, 2, 8, 1});
    BOOST_TEST(Place(launcher).address == "first");
    BOOST_TEST(Place(launcher, "job { master_addr: 'given' }").address == "given");
    BOOST_TEST(Place(launcher, "job { master_port: 9 }").port == 9);
  }
}

BOOST_AUTO_TEST_CASE(MachinesCanBeNumberedByHand) {
  const Placement second = Place(
      {}, "model { tensor_parallel_size: 8 } job { nnodes: 2 node_rank: 1 master_addr: 'h' }");
  CheckNumbers(second, {4, 8, 0, 4, 3});
  BOOST_TEST(second.port == 29501);
}

BOOST_AUTO_TEST_CASE(AChildTakesItsPlaceFromItsParentAndNotFromTheLauncher) {
  const std::string fields = "model { tensor_parallel_size: 32 }";
  const Placement parent = Place(OpenMpi(), fields);
  const std::string variable = ChildVariable(parent, 2);
  const size_t equals = variable.find('=');
  const Placement child = Place(
      OpenMpi() + Variables{{variable.substr(0, equals), variable.substr(equals + 1)}}, fields);
  CheckNumbers(child, {22, 32, 6, 16, 0});
  BOOST_TEST((child.is_child && child.address == parent.address && child.port == parent.port &&
              child.key == parent.key && child.purpose == parent.purpose));
}

BOOST_AUTO_TEST_CASE(TheInnermostLauncherCounts) {
  CheckNumbers(Place(Srun() + Torchrun() + Variables{{"RANK", "1"}}), {1, 8, 1, 4, 0});
  // srun sets MPICH's first two as well.
  const Placement slurm = Place(Srun() + Variables{{"PMI_RANK", "5"}, {"PMI_SIZE", "8"}});
  BOOST_TEST(slurm.address == "first");
  const Variables exported = {{"RANK", "0"}, {"WORLD_SIZE", "1"}};
  CheckNumbers(Place(OpenMpi() + exported), {5, 8, 1, 4, 0});
  CheckNumbers(Place(Torchrun() + Variables{{"TORCHELASTIC_RUN_ID", ""}}), {5, 8, 1, 4, 0});
  // A batch script is no rank.
  CheckNumbers(Place({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}}), {0, 1, 0, 1, 0});
}

BOOST_AUTO_TEST_CASE(ALauncherMayStartServersOfTheirOwn) {
  CheckNumbers(Place(Srun(), "model { tensor_parallel_size: 1 }"), {0, 1, 0, 1, 0});
  CheckNumbers(Place(Srun(), "model { tensor_parallel_size: 2 } job { nnodes: 1 }"),
               {0, 2, 0, 2, 1});
}

BOOST_AUTO_TEST_CASE(SlurmsListsAreUnderstood) {
  for (const auto& [list, first] :
       {std::pair{"gpu[07-09,12]-ib,cpu1", "gpu07-ib"}, {"r[1,3]n[2-4]", "r1n2"}, {"a[5]", "a5"}}) {
    BOOST_TEST(Place(Srun() + Variables{{"SLURM_STEP_NODELIST", list}}).address == first);
  }
  const Variables uneven = {{"SLURM_STEP_TASKS_PER_NODE", "3(x2),2"}, {"SLURM_NODEID", "2"}};
  BOOST_TEST(Place(Srun() + uneven).local_ranks == 2);
}

BOOST_AUTO_TEST_CASE(AJobOnOneMachineStaysOnLoopback) {
  BOOST_TEST(Place(Torchrun() + Variables{{"LOCAL_WORLD_SIZE", "8"}}).address == "127.0.0.1");
}

BOOST_AUTO_TEST_CASE(JobsGetPortsOfTheirOwn) {
  BOOST_TEST(Place(Torchrun()).port == 29500);
  BOOST_TEST(Place(Torchrun() + Variables{{"TORCHELASTIC_USE_AGENT_STORE", "True"}}).port == 29501);
  BOOST_TEST(Place(Srun()).port == Place(Srun() + Variables{{"SLURM_PROCID", "0"}}).port);
  BOOST_TEST(Place(Srun()).port != Place(Srun() + Variables{{"SLURM_STEP_ID", "1"}}).port);
}

BOOST_AUTO_TEST_CASE(TheKeyIsOneUsersAndOneJobs) {
  const std::string key = Place(Srun()).key;
  BOOST_TEST(Place(Srun() + Variables{{"SLURM_PROCID", "0"}}).key == key);
  BOOST_TEST(Place(Srun() + Variables{{"SLURM_JOB_ID", "13"}}).key != key);
  BOOST_TEST(User().Place(Srun()).key != key);
  BOOST_TEST(Place(Mpich() + Variables{{"PBS_JOBID", "1"}}).key != Place(Mpich()).key);
  using std::filesystem::perms;
  BOOST_TEST((status(home.Path() / ".cache/outrider/job-secret").permissions() ==
              (perms::owner_read | perms::owner_write)));

  for (const char* name : {"OUTRIDER_JOB_SECRET", "OMPI_MCA_orte_precondition_transports"}) {
    const std::string shared = Place(OpenMpi() + Variables{{name, "a"}}).key;
    BOOST_TEST(User().Place(OpenMpi() + Variables{{name, "a"}}).key == shared);
    BOOST_TEST(Place(OpenMpi() + Variables{{name, "b"}}).key != shared);
  }
}

BOOST_AUTO_TEST_CASE(MistakesAreRefusedByName) {
  const auto refused = [&](const Variables& variables, const std::string& fields,
                           std::string_view part) {
    CheckError([&] { Place(variables, fields); }, {part});
  };
  refused(Torchrun() + Variables{{"RANK", "8"}}, "", "RANK must be a number from 0 to 7, not '8'");
  refused(Torchrun() + Variables{{"WORLD_SIZE", "8x"}}, "", "WORLD_SIZE");
  refused(Torchrun() + Variables{{"MASTER_PORT", "-1"}}, "", "MASTER_PORT");
  refused(OpenMpi() + Variables{{"MASTER_ADDR", ""}}, "", "master_addr");
  refused(Srun(), "model { tensor_parallel_size: 4 }", "multiple of the 8 processes of srun");
  refused(Srun() + Variables{{"HOME", ""}}, "", "OUTRIDER_JOB_SECRET");
  refused({}, "model { tensor_parallel_size: 0 }", "tensor_parallel_size must be from 1");
  refused({}, "job { nnodes: 2 node_rank: 2 }", "node_rank must be from 0 to 1");
  refused({}, "job { join_timeout_seconds: nan }", "join_timeout_seconds");
  refused({{"OUTRIDER_CHILD_RANK", "1"}}, "", "OUTRIDER_CHILD_RANK");
}

BOOST_AUTO_TEST_SUITE_END()

}  // namespace
}  // namespace outrider::test
