function inner(count) {
  let sum = 1;
  for (let step = 0; step < count; step++) {
    sum = (((sum % 1000003) * 31) % 9973) + step; // @line:hot
  }
  return sum;
}
function outer() {
  let sum = 0;
  for (const end = process.cpuUsage().user + 1e6; process.cpuUsage().user < end;) sum ^= inner(100000);
  return sum;
}
outer();
