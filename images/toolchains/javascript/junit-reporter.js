// A Jest reporter that writes JUnit XML to $JUNIT_FILE.
const fs = require('fs');

const quote = (text) =>
  `"${text.replace(/\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f]/g, '').replace(/[<>&"\n]/g, (c) => `&#${c.charCodeAt(0)};`)}"`;

const outcome = ({ status, failureMessages }) =>
  ({ passed: '', failed: `<failure message=${quote(failureMessages.join('\n'))}/>` })[status] ?? '<skipped/>';

module.exports = class {
  onRunComplete(_, { testResults }) {
    const cases = testResults
      .flatMap((file) => file.testResults)
      .map((test) => `<testcase name=${quote(test.fullName)}>${outcome(test)}</testcase>`);
    fs.writeFileSync(process.env.JUNIT_FILE ?? '/dev/null', `<testsuite>${cases.join('\n')}</testsuite>`);
  }
};
